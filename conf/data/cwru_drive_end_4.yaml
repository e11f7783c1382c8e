extends: cwru
