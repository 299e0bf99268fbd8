# The policy of every node that has resctrl mounted. docs/resctrl.md lists the settings.
classes:
  LSR: {l3: 0-100%, mb: 100%}  # Guaranteed pods
  LS: {l3: 0-100%, mb: 100%}   # Burstable pods
  BE: {l3: 0-30%, mb: 100%}    # BestEffort pods
