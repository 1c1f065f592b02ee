"""Registration's speed and error against a known warp, beside OpenCV's SIFT and DIS flow.

python benchmarks/registration.py
"""

import time

import cv2
import numpy as np

import tilerestore as tr
from tilerestore.correction.registration.dense import register
from tilerestore.tiling.containers import as_image

SIDE = 4096
MIDDLE = (SIDE - 1) / 2


def on_chart(points):
    """Return where points (y, x) of the capture lie on the chart: turned, smaller, and with barrel distortion."""
    offsets = (points - MIDDLE) @ np.array([[1.03, 0.02], [-0.02, 1.03]])
    return MIDDLE + offsets * (1 + 0.01 * np.square(offsets / MIDDLE).sum(-1, keepdims=True))


def ours(chart, capture, points):
    return register([as_image(chart, -1).raster], [as_image(capture, -1).raster]).warp.at(points)


def opencv(chart, capture, points):
    chart, capture = (np.ascontiguousarray(each[..., 1]) for each in (chart, capture))
    small = [cv2.resize(each, (720, 720), interpolation=cv2.INTER_AREA) for each in (chart, capture)]
    (shown, a), (seen, b) = (cv2.SIFT_create(4000).detectAndCompute(each, None) for each in small)
    pairs = np.array([(shown[m.queryIdx].pt, seen[m.trainIdx].pt) for m in cv2.BFMatcher(crossCheck=True).match(a, b)])
    homography = cv2.findHomography(*(pairs.swapaxes(0, 1) * SIDE / 720), cv2.RANSAC, 0.02 * SIDE)[0]
    warped = cv2.warpPerspective(capture, homography, (SIDE, SIDE), flags=cv2.WARP_INVERSE_MAP)
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(chart, warped, None)
    return cv2.perspectiveTransform((points[:, ::-1] + flow[*points.T])[None], homography)[0, :, ::-1]


def main():
    random, chart = np.random.default_rng(0), tr.make_chart((SIDE, SIDE))
    y, x = np.float32(np.moveaxis(on_chart(np.moveaxis(np.indices((SIDE, SIDE)), 0, -1)), -1, 0))
    capture = cv2.GaussianBlur(cv2.remap(chart, x, y, cv2.INTER_CUBIC), (0, 0), 1.2)
    capture = (capture + 2 * random.standard_normal(capture.shape, np.float32)).clip(0, 255).astype(np.uint8)
    points = random.integers(SIDE // 20, SIDE - SIDE // 20, (5000, 2))
    for method in (ours, opencv):
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            errors = np.linalg.norm(on_chart(method(chart, capture, points)) - points, axis=1)
            seconds.append(time.perf_counter() - start)
        print(f"{method.__name__}: {min(seconds):.2f} s, with an RMS error of {np.sqrt(np.mean(errors**2)):.3f} px")


if __name__ == "__main__":
    main()
