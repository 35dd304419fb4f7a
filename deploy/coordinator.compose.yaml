# The coordinator and its catalogue. See docs/coordinator-guide.md.
name: fedvambn-coordinator

x-coordinator: &coordinator
  image: fedvambn-coordinator
  pull_policy: never
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes:
    - state:/var/lib/fedvambn
    - ${FEDVAMBN_FILES:?set it to the folder with the study and the cards}:/files:ro

services:
  # Runs the latest plan, and exits when its model is written.
  run:
    <<: *coordinator
    build: { context: .., dockerfile: deploy/Dockerfile, target: coordinator }
    restart: on-failure:5
    ports: ["8443:8443"]

  catalogue:
    <<: *coordinator
    command: [coordinator, serve]
    restart: unless-stopped
    ports: ["8444:8444"]

  # docker compose run --rm operator coordinator status
  operator:
    <<: *coordinator
    profiles: [operator]
    network_mode: none

volumes:
  state:
