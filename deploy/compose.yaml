# DATA holds archive/ and skin.model, and TLS the certificates. Both belong to the group GID.
#   docker compose up --detach --scale worker=4
#   docker compose run --rm annotate
x-node: &node
  image: pathdist
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  group_add: ["${GID:?}"]
  volumes: ["${DATA:?}:/data", "${TLS:?}:/etc/pathdist/tls:ro"]
  networks: [cluster]

services:
  scheduler:
    <<: *node
    command: dask scheduler --host tls://scheduler:8786 --no-dashboard --dashboard-address 127.0.0.1:0
    restart: unless-stopped
  worker:
    <<: *node
    command: dask worker tls://scheduler:8786 --nthreads 1 --memory-limit 2GiB --no-dashboard --dashboard-address 127.0.0.1:0
    restart: unless-stopped
  annotate:
    <<: *node
    command: pathdist biopsy annotate /data/archive --model /data/skin.model --out /data/results --store /data/store --scheduler tls://scheduler:8786
    profiles: [job]

networks:
  cluster: {internal: true}
