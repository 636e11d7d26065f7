"""Topics, messages and the MQTT link, which the service and its clients share."""
