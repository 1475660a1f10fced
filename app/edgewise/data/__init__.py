"""Everything from label files to training targets. Nothing in this package needs torch.

    records, dataset    A split's labels, and the labels together with the encoded images.
    formats/            Find each split's label files, read them, and repair them into `Records`.
    sources/, demo      A `DataSource` for each `dataset` option. It opens splits as `Dataset`s.
    opening             Open a data set without a config.
    unpacking           Copy images out of tar archives, parquet files and videos.
    quality/, notes     Find faults, duplicates and leaks, and report them.
    classes             Choose, rename and match classes.
    image_facts         The sizes, digests, signatures and sketches of image files.
    model_labels        Recognise the labels that a model wrote and that nobody has corrected.
    mirroring/          Decide what a flip does to each class.
    transforms/         Plan each batch's augmentation, and apply the plans to pixels and labels.

To add a label format, see formats/__init__.py. To add an augmentation, see
transforms/augmentation.py.
"""
