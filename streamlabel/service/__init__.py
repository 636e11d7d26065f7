"""The labelling service. A message is decoded, labelled, committed, acknowledged and published."""
