"""What a label is: each rule, written once."""
