# streamer and a single-node Apache Kafka broker, both published on loopback only:
#   export STREAMER_TOKEN=$(openssl rand -hex 24)
#   docker compose -f config/compose.yaml up --build
#   streamer feed baskets.txt --kafka 127.0.0.1:9092
name: streamer

services:
  streamer:
    build:
      context: ..
      dockerfile: config/Dockerfile
    environment:
      STREAMER_KAFKA: kafka:19092
      STREAMER_TOKEN: ${STREAMER_TOKEN:?set STREAMER_TOKEN to a random secret}
      STREAMER_LOG_FORMAT: json
    ports:
      - 127.0.0.1:8765:8765
    volumes:
      - streamer:/var/lib/streamer
    depends_on:
      - kafka
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    restart: unless-stopped
    stop_grace_period: 2m

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      # On a single node, consumer groups and transactions require these three settings.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    restart: unless-stopped

volumes:
  streamer:
  kafka:
