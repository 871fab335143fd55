# Compresses Semantic3D's scans, with their intensity, colour and labels, into the archive test/Semantic3D:
#   o3d-nir run torch -c semantic3d --dataset_path FOLDER --split test
dataset:
  name: Semantic3D
  dataset_path:               # holds the .txt and .labels files

model:
  name: MultiscaleGeometry
  attribute:
    name: MultiscaleAttribute

# Takes every option of `o3d-nir encode`. With none, the files are exact.
pipeline:
  name: PointCloudCompression
  main_log_dir: ./logs
  test_on: all                # the split that run_test compresses
  max_errors: []              # such as [0.005, 0.02, 0.05], in metres: an archive and a point of the plot each
