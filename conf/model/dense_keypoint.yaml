# The dense detector with keypoints, for any skeleton.
defaults: [dense, _self_]

keypoints: true
