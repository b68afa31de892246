# A coordinator and three sites on one machine, for rehearsal. docs/docker.md has the steps.
# A hospital runs just one site service, on its own machine.

x-confined: &confined
  user: "${FEDNTCP_USER:?set it to the owner of the mounted folders, as uid:gid}"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-site: &site
  <<: *confined
  image: fedntcp-site
  build: { context: .., dockerfile: docker/Dockerfile, target: site }

services:
  # The sites reach it as coordinator:8443. For sites on other machines, add `ports: ["8443:8443"]`.
  coordinator:
    <<: *confined
    image: fedntcp-coordinator
    build: { context: .., dockerfile: docker/Dockerfile, target: coordinator }
    volumes: ["${FEDNTCP_FOLDERS:?set it to the folder that holds coordinator, north, south and west}/coordinator:/work"]
  north:
    <<: *site
    volumes: ["${FEDNTCP_FOLDERS}/north:/work"]
  south:
    <<: *site
    volumes: ["${FEDNTCP_FOLDERS}/south:/work"]
  west:
    <<: *site
    volumes: ["${FEDNTCP_FOLDERS}/west:/work"]
