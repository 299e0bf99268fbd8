# A sample of /etc/cdi-hooks/resctrl.yaml. To see what it comes to on a machine:
#   cdi-hookctl resctrl apply --dry-run --policy resctrl.yaml

classes:
  # Kubernetes pods get these three by their QoS: Guaranteed, Burstable and BestEffort.
  LSR: {l3: 0-100%, mb: 100%}
  LS: {l3: 0-100%, mb: 100%}
  BE: {l3: 0-30%, mb: 100%}

# prefix: cdi-                  # groups are then cdi-LSR, cdi-LS and cdi-BE
# default: LS                   # for containers that nothing else gives a class
# annotation_classes: [LS, BE]  # all that an annotation may choose
# monitor: true                 # a monitoring group for each container
# amd_reference: 20GB/s         # what a percentage of bandwidth is taken of on AMD and Hygon
