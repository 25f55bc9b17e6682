"""The linkages' names, and the codes that kernels take."""

SINGLE, COMPLETE, AVERAGE, CENTROID, GROUP_AVERAGE, WARD = range(6)
LINKAGE_CODES = {
    "single": SINGLE,
    "complete": COMPLETE,
    "average": AVERAGE,
    "centroid": CENTROID,
    "group_average": GROUP_AVERAGE,
    "ward": WARD,
}
