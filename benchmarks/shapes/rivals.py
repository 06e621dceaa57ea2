"""Open3D and pyFM, each as its own documentation recommends."""

import numpy as np


def open3d_pose(source, target, seed):
    """FPFH, RANSAC and point-to-plane ICP, as in Open3D's tutorial on global registration.

    The voxel, which Open3D leaves to its user, is a twentieth of the target's radius.
    """
    import open3d

    steps, near = open3d.pipelines.registration, open3d.geometry.KDTreeSearchParamHybrid
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    open3d.utility.random.seed(seed)
    voxel = np.sqrt(target.var(0).sum()) / 20
    clouds = [
        open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
        for points in (source, target)
    ]
    coarse, features = [cloud.voxel_down_sample(voxel) for cloud in clouds], []
    for cloud in coarse:
        cloud.estimate_normals(near(2 * voxel, 30))
        # FPFH depends on the side that normals face, and a random pose hides the scanner's side.
        cloud.orient_normals_towards_camera_location(cloud.get_center())
        features.append(steps.compute_fpfh_feature(cloud, near(5 * voxel, 100)))
    checks = [
        steps.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        steps.CorrespondenceCheckerBasedOnDistance(1.5 * voxel),
    ]
    rough = steps.registration_ransac_based_on_feature_matching(
        *coarse,
        *features,
        mutual_filter=True,
        max_correspondence_distance=1.5 * voxel,
        checkers=checks,
        criteria=steps.RANSACConvergenceCriteria(100_000, 0.999),
    )
    clouds[1].estimate_normals(near(2 * voxel, 30))
    planes = steps.TransformationEstimationPointToPlane()
    return steps.registration_icp(*clouds, 0.4 * voxel, rough.transformation, planes).transformation


def pyfm_matches(source, target):
    """Wave kernel signatures, the orientation term and ZoomOut, as in pyFM's README."""
    from pyFM.functional import FunctionalMapping
    from pyFM.mesh import TriMesh

    meshes = [
        TriMesh(shape.vertices, shape.faces, area_normalize=True, center=True)
        for shape in (target, source)
    ]
    model = FunctionalMapping(*meshes)
    model.preprocess(descr_type="WKS", subsample_step=2)
    model.fit(K=30, w_descr=1, w_lap=0.1, w_dcomm=1, w_orient=1)
    return model.get_p2p(model.zoomout_refine(nit=16, step=5))
