# The dense detector with prototype masks.
defaults: [dense, _self_]

masks: true
