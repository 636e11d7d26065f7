#!/bin/sh
# Starts Mosquitto with one login. The password goes on no command line, where others could read it.
set -eu
umask 077

printf '%s\n' "$STREAMLABEL_PASSWORD" "$STREAMLABEL_PASSWORD" |
    mosquitto_passwd -c /mosquitto/run/passwords "$STREAMLABEL_USERNAME" >/dev/null
# The health check's options.
printf -- '-u %s\n-P %s\n' "$STREAMLABEL_USERNAME" "$STREAMLABEL_PASSWORD" \
    >"$XDG_CONFIG_HOME/mosquitto_sub"

exec mosquitto -c /mosquitto/config/mosquitto.conf
