# A coordinator and two CPU workers, with OpenAI's API at http://127.0.0.1:8080/v1:
#
#   MODEL=hf:OWNER/REPO docker compose -f deploy/docker/compose.yaml up --build
#
# --insecure is for the network that Compose makes, which only these containers are on.

name: weft

x-weft: &weft
  image: weft:0.1.0
  init: true
  restart: on-failure
  stop_grace_period: 130s

services:
  coordinator:
    <<: *weft
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    command:
      - serve
      - --model=${MODEL:-hf:HuggingFaceTB/SmolLM2-360M-Instruct}
      - --local-workers=0
      - --expect-workers=${WORKERS:-2}
      - --grpc=0.0.0.0:7070
      - --http=0.0.0.0:8080
      - --state-dir=/state
      - --insecure
    environment: [HF_TOKEN, WEFT_API_KEY]
    ports: ["127.0.0.1:7070:7070", "127.0.0.1:8080:8080"]
    volumes: ["cache:/cache", "state:/state"]

  worker:
    <<: *weft
    pull_policy: never
    depends_on: [coordinator]
    command:
      - node
      - --join=coordinator:7070
      - --threads=${THREADS:-2}
      - --insecure
    volumes: ["cache:/cache"]
    shm_size: 2gb
    deploy:
      replicas: ${WORKERS:-2}

volumes:
  cache:
  state:
