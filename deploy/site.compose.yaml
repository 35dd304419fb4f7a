# A hospital's site. It opens no port. See docs/site-guide.md.
name: fedvambn-site

x-site: &site
  image: fedvambn-site
  pull_policy: never
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

services:
  # Has the network, and not the data file: it works on the snapshot frozen at approval.
  site:
    <<: *site
    build: { context: .., dockerfile: deploy/Dockerfile, target: site }
    restart: unless-stopped
    volumes:
      - state:/var/lib/fedvambn

  # Has the data file, and no network: docker compose run --rm operator site status
  operator:
    <<: *site
    profiles: [operator]
    network_mode: none
    volumes:
      - state:/var/lib/fedvambn
      - ${FEDVAMBN_FILES:?set it to the folder with the data, cards and plans}:/files:ro

volumes:
  state:
