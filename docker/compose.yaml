# The service and its broker. See docs/docker.md.
name: streamlabel

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # it rotates its files

x-login: &login
  STREAMLABEL_USERNAME: streamlabel
  STREAMLABEL_PASSWORD: ${STREAMLABEL_PASSWORD:?choose a password for the broker, and put it in docker/.env}

services:
  broker:
    <<: *confined
    image: eclipse-mosquitto:2.0.22
    user: "1883:1883"
    command: [sh, /mosquitto/config/start.sh]
    environment:
      <<: *login
      XDG_CONFIG_HOME: /mosquitto/run
    ports:
      - 127.0.0.1:${MQTT_PORT:-1883}:1883
    volumes:
      - ./mosquitto:/mosquitto/config:ro
      - broker:/mosquitto/data
    tmpfs:
      - /mosquitto/run:uid=1883,gid=1883,mode=700
    healthcheck:
      test: [CMD, mosquitto_sub, -h, 127.0.0.1, -p, "1883", -t, health, -E]
      interval: 10s
      timeout: 5s
      start_period: 30s
    stop_grace_period: 60s

  service: &service
    <<: *confined
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # With a replica, whichever starts first serves, and the other stands by.
    command: serve ${REPLICA:+--standby --replica ${REPLICA}}
    environment:
      <<: *login
      STREAMLABEL_BROKER: mqtt://broker:1883
      STREAMLABEL_CONFIG: /etc/streamlabel.toml
    volumes:
      - ./streamlabel.toml:/etc/streamlabel.toml:ro
      - state:/data
      - replica:/replica
    tmpfs:
      - /tmp
    depends_on:
      broker:
        condition: service_healthy
    stop_grace_period: 60s

  standby:
    <<: *service
    profiles: [standby]
    command: serve --standby --replica ${REPLICA:-/replica}
    volumes:
      - ./streamlabel.toml:/etc/streamlabel.toml:ro
      - standby:/data
      - replica:/replica

volumes:
  broker:
  state:
  standby:
  replica:
