x-standin: &standin
  build: ..
  command: [serve, --config, /etc/standin/config.toml]
  env_file: .env
  environment:
    REDIS_URL: redis://redis:6379
  restart: unless-stopped
  stop_grace_period: 35s

services:
  standin-1:
    <<: *standin
    # The folder, not the file: an editor that replaces the file would otherwise go unnoticed.
    volumes: ["./standin:/etc/standin:ro", "data-1:/data"]
  standin-2:
    <<: *standin
    volumes: ["./standin:/etc/standin:ro", "data-2:/data"]
  redis:
    image: redis:7
    restart: unless-stopped
  tls:
    image: nginx:stable
    depends_on: [standin-1, standin-2]
    ports: ["443:443"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro", "./tls:/etc/nginx/tls:ro"]
    restart: unless-stopped

volumes:
  data-1:
  data-2:
