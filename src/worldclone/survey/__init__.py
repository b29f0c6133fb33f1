"""The survey: action-conditioned direct monocular SLAM, followed by system identification.

From frames and actions alone it finds a pose for every frame, what each action does, the camera,
a renderer and the obstacles. The unit of length is the main action's step.

    frontend        Episodes are cut into segments. Thumbnails give global descriptors, whose
                    nearest neighbours are matches. An unchanged picture marks a blocked step.
    motion          Two matches between two segments close a loop, which is a linear equation in
                    the actions' turns and translations. That calibrates a `MotionModel`.
    two_view        Where steps are not fixed, direct alignment measures each, and every match.
    initialization  Segments are registered one by one: as they are if rigid, and else window by
                    window. A pose graph then corrects them all.
    mapping         A `Renderer` is fitted to the keyframes, and its photometric error refines the
                    poses: by a pose graph of segments, or by bundle adjustment of every frame.
    collision       Steps that were made and steps that were blocked give a signed distance field.
    localization    Keyframes propose poses for a new clip, and direct alignment verifies them.
    track           Laps of a real vehicle give no geometry, and are mapped by their turns alone.

Each stage takes and returns one `Reconstruction`, which `finish` turns into a clone's `codec`.
`geometry`, `optim` and `photometric` hold what the stages share, and `config` their settings.
`training/pose/pipeline.py` runs the stages, saves each, and validates on held-out episodes.

Three seams take new implementations: `motion.model.MotionModel`, `geometry.obstacles.Obstacles`
and `models.scene.renderer.Renderer`.
"""
