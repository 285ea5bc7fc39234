"""What episodes show: how often each formula holds, and when and by how much it fails."""
