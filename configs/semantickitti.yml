# Compresses SemanticKITTI's scans, with their intensity and labels, into the archive test/SemanticKITTI:
#   o3d-nir run torch -c semantickitti --dataset_path FOLDER --split test
# For some sequences only, add --dataset.all_split [00,08]
dataset:
  name: SemanticKITTI
  dataset_path:               # holds dataset/sequences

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
