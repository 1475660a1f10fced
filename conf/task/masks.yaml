# Give each box in a data set a mask, with Segment Anything (SAM).
defaults: [/schema_masks@_here_]

_target_: edgewise.tasks.masks.run
name: masks
