"""Why each alarm on PyTorch and Liger is true. The reasons are model-labelled.

A listed alarm counts as true only when `confirming` shows it again with plain calls.
"""


def _by_name(reasons: dict[str, str], prefix: str = "") -> dict[str, str]:
    pairs = ((name, why) for why, names in reasons.items() for name in names.split())
    return {name.replace("F.", prefix): why for name, why in pairs}


PYTORCH = _by_name(
    {
        "it returns uninitialised memory": "empty empty_like empty_permuted empty_strided "
        "new_empty new_empty_strided",
        "it reads the storage, so strides matter": "as_strided as_strided.partial_views "
        "as_strided_copy as_strided_scatter resize_ resize_as_",
        "it takes an input to be contiguous": "native_group_norm masked.median",
        "the sample's wrapper fills its input in place": "cauchy exponential geometric log_normal "
        "normal.in_place uniform",
        "it writes to running statistics that have no name": "native_batch_norm "
        "_batch_norm_with_update _native_batch_norm_legit",
        "with a repeated index, the value that is lost still gets a gradient": "scatter put "
        "F.max_unpool2d F.max_unpool2d.grad F.max_unpool3d F.max_unpool3d.grad",
        "it reads one triangle, and gives the other a gradient too": "cholesky_inverse "
        "cholesky_solve linalg.eigh linalg.eigvalsh linalg.pinv.hermitian",
        "its gradient is not finite at a singular matrix": "qr linalg.qr linalg.lu_factor_ex "
        "svd_lowrank pca_lowrank",
        "its gradient leaves out the extra singular vectors": "svd linalg.svd",
        "its gradient is that of the scores behind the log probabilities": "F.ctc_loss nn.CTCLoss",
        "it moves with its mean, which gets a gradient of zero": "normal normal.number_mean",
        "with no unknowns, its residuals are zero and have a gradient": "linalg.lstsq "
        "linalg.lstsq.grad_oriented",
        "a branch that is not taken puts NaN in its gradient": "F.poisson_nll_loss",
        "it overflows or cancels in float32": "F.soft_margin_loss nn.SoftMarginLoss F.silu.complex "
        "special.log_ndtr linalg.householder_product",
        "its cutoff for singular values is too low for float32": "pinverse",
    },
    "nn.functional.",
)
LIGER = _by_name(
    {
        "its backward overwrites the upstream gradient": "rms_norm.LigerRMSNormFunction "
        "modulated_rms_norm.LigerModulatedRMSNormFunction poly_norm.LigerPolyNormFunction",
        "its backward overwrites its inputs": "swiglu.LigerSiLUMulFunction "
        "geglu.LigerGELUMulFunction",
        "it rotates its inputs in place": "rope.LigerRopeFunction "
        "qwen2vl_mrope.LigerQwen2VLMRopeFunction llama4_rope.LigerLlama4RopeFunction",
        "it overwrites the scores, and has no gradient for transposed ones": (
            "cross_entropy.LigerCrossEntropyFunction"
        ),
        "its backward flattens a 3-D input": "swiglu.LigerFusedGateUpSiLUMulFunction",
        "its variance cancels far from zero": "group_norm.LigerGroupNormFunction",
        "the weight gets no gradient when the input is frozen": (
            "fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction"
        ),
        "it loses the terms whose probabilities underflow": (
            "fused_linear_jsd.LigerFusedLinearJSDFunction"
        ),
        "its backward does not compile for a head of one element": (
            "fused_neighborhood_attention.LigerFusedNeighborhoodAttentionFunction"
        ),
        "it raises unless the convolution keeps the size, and its grid can pass 65,535": (
            "multi_token_attention.LigerMultiTokenAttentionFunction"
        ),
    }
)
