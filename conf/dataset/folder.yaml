# Images for a classifier, in one folder for each class.
defaults: [/schema_folder@_here_]

_target_: edgewise.data.sources.files.FolderSource
