# The dense detector with instance masks.
defaults: [dense, _self_]

masks: true
