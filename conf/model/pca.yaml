model:
  name: pca
  variance: 0.9
