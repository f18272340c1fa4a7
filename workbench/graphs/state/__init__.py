"""The object walker, snapshots and the comparison. The probe uses them too."""
