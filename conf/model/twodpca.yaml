model:
  name: twodpca
