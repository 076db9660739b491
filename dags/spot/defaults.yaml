epochs: 16
checkpoint: ${oc.env:NNI_OUTPUT_DIR,.}/checkpoint.pt
model:
  widths: [32]
  layer_norm: false
optimizer:
  lr: 0.01
  clip: null
