"""The node agent: finds the node's GPUs, keeps a store of caches, and serves them to pods as CSI volumes.

One NodePublishVolume call passes through these modules in order. Each reads from top to bottom along that path.

1. `csi/driver.py` receives the kubelet's call, and parses the volume's attributes with `volumes/request.py`.
2. `volumes/manager.py` (`VolumeManager.publish`) allows one call per volume at a time, and tries to mount it warm.
3. `volumes/content.py` (`ContentResolver.content`) finds the cache's Delivery, and picks a revision and its trees with
   `volumes/selection.py`.
4. `pull/puller.py` (`Puller.ensure`) returns each tree from the store, or waits for its pull.
5. `store/capacity.py` (`Capacity.add`) makes room for a new tree, and `store/store.py` (`TreeStore.add`) stores it.
   `TreeStore.view` then checks the tree, and builds the files that depend on the pod's mount path.
6. Back in the manager, `volumes/csi_mode.py` mounts an overlay of those directories, and `volumes/monitor.py` starts
   to scan what the pod writes. If a step failed, `outcome_of` decides whether the pod waits or gets an empty volume.

For a pod with emptyDir volumes, `fill/filler.py` takes the place of the kubelet and of step 1, and in step 6
`volumes/fill_mode.py` copies the directories.

`learning/` sends what pods compile to the hub, and copies what other pods compiled into their volumes.

`cluster/` reads Deliveries from the API server, and reports the state of the node and its pods there. `cleanup.py`
removes what is no longer used, and `app.py` connects the parts.
"""
