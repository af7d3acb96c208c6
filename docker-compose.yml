# A server, ten hospitals and the dashboard. docs/docker.md has the settings.
name: fedmedi

x-confined: &confined
  user: "${FEDMEDI_UID:-10001}:${FEDMEDI_GID:-10001}"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:mode=1777"]
  pull_policy: never

x-after-setup: &after-setup
  setup: { condition: service_completed_successfully }

x-hospital: &hospital
  <<: *confined
  image: fedmedi-hospital
  command: client study.toml data --certs certs --server server:9443 --out run
  environment:
    OMP_NUM_THREADS: "${FEDMEDI_THREADS:-1}"
  depends_on: *after-setup
  networks: [consortium]

x-models: &models "${FEDMEDI_MODELS:-models}:/models:ro"

services:
  # The only container that holds the authority's key, and it ends before any other starts.
  setup:
    <<: *confined
    image: fedmedi-server
    build: &build
      context: .
      dockerfile: deploy/Dockerfile
      target: server
      args: [PIP_EXTRA_INDEX_URL]
    command: >-
      prepare /parties --server-name server
      ${FEDMEDI_DATA:+--data /input/data} ${FEDMEDI_STUDY:+--study /input/study.toml}
    environment:
      FEDMEDI_CACHE: /parties/authority/cache
    healthcheck: { disable: true }
    volumes:
      - { type: bind, source: "${FEDMEDI_DATA:-./deploy}", target: /input/data, read_only: true }
      - { type: bind, source: "${FEDMEDI_STUDY:-./LICENSE}", target: /input/study.toml, read_only: true }
      - "${FEDMEDI_MODELS:-models}:/models"
      - authority:/parties/authority
      - server:/parties/server
      - hospital-01:/parties/hospital-01
      - hospital-02:/parties/hospital-02
      - hospital-03:/parties/hospital-03
      - hospital-04:/parties/hospital-04
      - hospital-05:/parties/hospital-05
      - hospital-06:/parties/hospital-06
      - hospital-07:/parties/hospital-07
      - hospital-08:/parties/hospital-08
      - hospital-09:/parties/hospital-09
      - hospital-10:/parties/hospital-10

  server:
    <<: *confined
    image: fedmedi-server
    command: >-
      server study.toml --certs certs --listen 0.0.0.0:9443 --sites 10 --out /results
      --validation data/validation --test data/test --dashboard off
    depends_on: *after-setup
    networks: [consortium]
    volumes: ["server:/party", "results:/results", *models]

  dashboard:
    <<: *confined
    image: fedmedi-server
    command: dashboard /results --listen 0.0.0.0:${FEDMEDI_PORT:-8080}
    depends_on: *after-setup
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:${FEDMEDI_PORT:-8080}/health')"]
    ports: ["127.0.0.1:${FEDMEDI_PORT:-8080}:${FEDMEDI_PORT:-8080}"]
    volumes: ["results:/results:ro"]

  hospital-01:
    <<: *hospital
    build: { <<: *build, target: hospital }
    volumes: ["hospital-01:/party", *models]
  hospital-02: { <<: *hospital, volumes: ["hospital-02:/party", *models] }
  hospital-03: { <<: *hospital, volumes: ["hospital-03:/party", *models] }
  hospital-04: { <<: *hospital, volumes: ["hospital-04:/party", *models] }
  hospital-05: { <<: *hospital, volumes: ["hospital-05:/party", *models] }
  hospital-06: { <<: *hospital, volumes: ["hospital-06:/party", *models] }
  hospital-07: { <<: *hospital, volumes: ["hospital-07:/party", *models] }
  hospital-08: { <<: *hospital, volumes: ["hospital-08:/party", *models] }
  hospital-09: { <<: *hospital, volumes: ["hospital-09:/party", *models] }
  hospital-10: { <<: *hospital, volumes: ["hospital-10:/party", *models] }

networks:
  consortium: { internal: true }

volumes:
  authority:
  server:
  results:
  models:
  hospital-01:
  hospital-02:
  hospital-03:
  hospital-04:
  hospital-05:
  hospital-06:
  hospital-07:
  hospital-08:
  hospital-09:
  hospital-10:
