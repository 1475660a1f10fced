# Create, update or delete a SageMaker endpoint for a bundle.
defaults: [/schema_deploy@_here_]

_target_: edgewise.tasks.deploy.run
name: deploy
instance_type: null  # null: that of the bundle's target
instance_count: 1
image: null  # a container; null: AWS's for PyTorch inference, found by the sagemaker extra
delete: false  # delete the endpoint, with its config and model
dry_run: false  # print the requests and send nothing
