# Tidewire on a Redis Cluster of three primaries, each with a replica. Lay it over the main file:
#   docker compose -f docker-compose.yml -f deploy/compose.cluster.yml up --build
# The main file's `redis` stays, as Celery's broker, which holds nothing that matters.

x-node: &node
  image: redis:7
  restart: unless-stopped
  command: >-
    redis-server --cluster-enabled yes --cluster-require-full-coverage no --cluster-node-timeout 5000
    --appendonly yes --appendfsync always --save ""
    --maxmemory ${REDIS_MAXMEMORY:-2gb} --maxmemory-policy noeviction
  healthcheck:
    interval: 2s
    timeout: 2s
    start_period: 20s
    test: [CMD, redis-cli, -e, ping]

x-on-the-cluster: &on-the-cluster
  environment:
    TIDEWIRE_REDIS_URL: redis+cluster://node-1:6379,node-2:6379,node-3:6379
    TIDEWIRE_BROKER_URL: redis://redis:6379/0
  depends_on:
    form-cluster:
      condition: service_completed_successfully

# The nodes remember one another by address, so each keeps the same one.
services:
  node-1: {<<: *node, volumes: ["node-1:/data"], networks: {default: {ipv4_address: 172.29.84.11}}}
  node-2: {<<: *node, volumes: ["node-2:/data"], networks: {default: {ipv4_address: 172.29.84.12}}}
  node-3: {<<: *node, volumes: ["node-3:/data"], networks: {default: {ipv4_address: 172.29.84.13}}}
  node-4: {<<: *node, volumes: ["node-4:/data"], networks: {default: {ipv4_address: 172.29.84.14}}}
  node-5: {<<: *node, volumes: ["node-5:/data"], networks: {default: {ipv4_address: 172.29.84.15}}}
  node-6: {<<: *node, volumes: ["node-6:/data"], networks: {default: {ipv4_address: 172.29.84.16}}}

  form-cluster:
    image: redis:7
    command:
      - sh
      - -c
      - >-
        redis-cli -h node-1 cluster info | grep -q cluster_slots_assigned:16384 ||
        redis-cli --cluster create node-1:6379 node-2:6379 node-3:6379 node-4:6379 node-5:6379 node-6:6379
        --cluster-replicas 1 --cluster-yes
    depends_on:
      node-1: {condition: service_healthy}
      node-2: {condition: service_healthy}
      node-3: {condition: service_healthy}
      node-4: {condition: service_healthy}
      node-5: {condition: service_healthy}
      node-6: {condition: service_healthy}

  api: *on-the-cluster
  broadcaster: *on-the-cluster
  worker: *on-the-cluster

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.84.0/24
          ip_range: 172.29.84.128/25

volumes:
  node-1:
  node-2:
  node-3:
  node-4:
  node-5:
  node-6:
