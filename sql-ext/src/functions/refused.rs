//! The names of Trino's that we refuse, beyond those that a family refuses itself.

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry.refuse(
        "Geospatial types are not supported",
        &[
            "bing_tile*",
            "convex_hull_agg",
            "from_encoded_polyline",
            "from_geojson_geometry",
            "geometry_*",
            "great_circle_distance",
            "line_interpolate_point*",
            "line_locate_point",
            "simplify_geometry",
            "spatial_partition*",
            "st_*",
            "to_encoded_polyline",
            "to_geojson_geometry",
            "to_geometry",
            "to_spherical_geography",
        ],
    );
    registry.refuse(
        "Colours are not supported",
        &["bar", "color", "render", "rgb"],
    );
    registry.refuse(
        "Machine learning is not supported",
        &[
            "classify",
            "evaluate_classifier_predictions",
            "features",
            "learn_classifier",
            "learn_libsvm_classifier",
            "learn_libsvm_regressor",
            "learn_regressor",
            "regress",
        ],
    );
}
