# Compresses a folder of clouds with the default models:
#   o3d-nir run torch -c multiscale --dataset_path FOLDER --split test
dataset:
  name: CloudFolder
  dataset_path:

model:
  name: MultiscaleGeometry
  attribute:
    name: MultiscaleAttribute

# Takes every option of `o3d-nir encode`. With none, the files are exact.
pipeline:
  name: PointCloudCompression
  main_log_dir: ./logs
  effort: default
  seed: 0
