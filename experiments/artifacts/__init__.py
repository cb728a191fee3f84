"""What a run stores: its workdir, checkpoints and trained model."""
