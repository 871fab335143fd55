# Compresses KITTI's object scans, whole and with their intensity, into the archive test/KITTI:
#   o3d-nir run torch -c kitti --dataset_path FOLDER --split test
dataset:
  name: KITTI
  dataset_path:               # holds training/velodyne
  val_split: 3712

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
