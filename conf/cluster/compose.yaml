# A server and three workers. In this folder:
#
#   echo "SANDBAR_CLUSTER_SECRET=$(openssl rand -hex 32)" > .env
#   docker compose up --detach
#   docker compose exec server cat /var/lib/sandbar/secure/admin-password
#   docker compose up --detach --scale worker=5

name: sandbar

x-node: &node
  build: ../..
  environment:
    SANDBAR_CLUSTER_SECRET: ${SANDBAR_CLUSTER_SECRET:?make one with openssl rand -hex 32}
  # Each node sizes its memory by its container's, so they must not all see the whole machine's.
  mem_limit: 2g
  restart: unless-stopped
  # Longer than shutdown.grace-period.
  stop_grace_period: 70s

services:
  server:
    <<: *node
    command: [serve, --conf, /etc/sandbar, --secure, /var/lib/sandbar/secure]
    ports: ["5433:5433", "8443:8443", "32010:32010"]
    volumes:
      - .:/etc/sandbar:ro
      - tables:/warehouse
      - secure:/var/lib/sandbar

  worker:
    <<: *node
    command: [worker, --conf, /etc/sandbar]
    deploy:
      replicas: 3
    volumes:
      - .:/etc/sandbar:ro
      - tables:/warehouse

volumes:
  secure:
  tables:
