protocolVersion: 2
name: parabola
type: job
parameters:
  rate: 0.1
prerequisites:
  - {type: dockerimage, name: python, uri: python:3.11-slim}
taskRoles:
  train:
    dockerImage: python
    resourcePerInstance: {cpu: 1, memoryMB: 256, gpu: 0}
    commands:
      - python train.py <% $parameters.rate %>
