# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

services:
  hospital-01: *gpu
  hospital-02: *gpu
  hospital-03: *gpu
  hospital-04: *gpu
  hospital-05: *gpu
  hospital-06: *gpu
  hospital-07: *gpu
  hospital-08: *gpu
  hospital-09: *gpu
  hospital-10: *gpu
