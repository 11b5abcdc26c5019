pmd_sources = files('drivers.c', 'nid.c')

# The meson.build of each folder lists its files in FOLDER_sources.
foreach folder : ['inet', 'loop', 'mlx5', 'rdma', 'shm', 'tcp', 'verbs']
  subdir(folder)
  pmd_sources += get_variable(folder + '_sources')
endforeach
