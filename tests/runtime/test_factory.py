from wearable.config import Settings
from wearable.messages import Frame
from wearable.runtime.factory import PipelineFactory
from wearable.vision.inference.detector import Detector


def test_pipeline_skips_weak_boxes_without_changing_the_given_detector(street_image):
    detector = Detector(conf=0.001)
    observation, _ = PipelineFactory(Settings(), detector).create_perception()([Frame(0.0, street_image)])
    all_scores = detector(street_image).scores
    assert all_scores.min() < 0.1
    assert observation.detections.scores.tolist() == all_scores[all_scores >= 0.1].tolist()
