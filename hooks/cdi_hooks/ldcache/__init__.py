"""update-ldcache: make folders of libraries loadable."""
