# Points2Pix on KITTI's cars, as the paper trains it. It needs a GPU:
#   o3d-nir run torch -c points2pix-kitti --dataset_path FOLDER --device cuda
dataset:
  name: KITTIObjects
  dataset_path:               # holds training/{velodyne,image_2,calib,label_2}, and perhaps ImageSets
  val_split: 3712             # the first frame that validates, unless ImageSets has lists
  classes: [Car]
  min_points: 700
  max_occlusion: 1            # the paper skips "strongly" occluded or truncated cars; these two are
  max_truncation: 0.3         # the limits of KITTI's moderate difficulty
  depth_range: [0, 60]
  crop: {side: 256}

model:
  name: Points2Pix
  variant: full               # or unet, or pointnet (Fig. 6)
  size: 256
  border: 15
  num_points: 1024
  projection: {max_depth: 60, reflectance: true, backend: torch}
  generator: {widths: [64, 128, 256, 512, 512, 512, 512, 512], dropout: 0.5, pointnet: [64, 128, 1024]}
  discriminator: {widths: [64, 128, 256, 512], norm: instance, conditional: true}
  lambda_l1: 100

pipeline:
  name: PointsToImage
  main_log_dir: ./logs
  max_epochs: 100
  save_ckpt_freq: 10
  batch_size: 1
  num_workers: 2
  optimizer: {lr: 2.0e-4, betas: [0.5, 0.999]}
  detector: {name: detr}      # the paper's is {name: yolo, cfg: yolov3.cfg, weights: yolov3.weights}
  scoring: {confidences: [0.3, 0.5, 0.7], backgrounds: 10}
