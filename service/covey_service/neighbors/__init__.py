"""Distances, exact neighbor search and minimum spanning trees, shared by every engine.

Import from the modules, so that an engine loads only the kernels that it uses. The entry points are:

- `knn.find_k_nearest`: the Euclidean k-nearest-neighbor graph of a matrix, or of queries against it.
- `knn.NearestRowSearch`: the same search as a reusable index, for any metric.
- `boruvka.build_spanning_tree`: the minimum spanning tree of a matrix's rows.
- `reachability.build_reachability_tree`: the same by mutual reachability, with the core distances.
- `metrics.FittedMetric` and `distance_kernels`: metrics by name, and blocks of pairwise distances.
- `haversine`: coordinates as unit vectors, and their chords as great-circle distances.
- `kdtree`, `radius` and `active_rows`: the k-d tree and its radius queries, for use inside kernels.

`knn` is built on `tree_search`, `cell_search` and `tile_search`. The `cluster_*` modules find the nearest
*other* clusters, which may be weighted, grouped and moving; the spanning tree and the linkages share them.
`reachability` adds `leaf_search` in few columns and `component_cell_search` in many.
"""
