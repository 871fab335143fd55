from o3d_nir.cli import main

raise SystemExit(main())
