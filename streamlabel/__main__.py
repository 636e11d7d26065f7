from streamlabel.cli.main import main

raise SystemExit(main())
