"""The fideslib context that these examples share. RINGLOOM_DEVICE=cpu runs them without a GPU."""

import argparse
from typing import Any

import ringloom.compat.fideslib as fhe
from ringloom.errors import RingloomError


def make_context(description: str | None, depth: int, batch: int) -> tuple[Any, Any]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--devices", type=int, nargs="*", help="GPUs; by default 0, or else the CPU"
    )
    parser.add_argument("--toy", action="store_true", help="a small ring with no security")
    args, params = parser.parse_args(), fhe.CCParams()
    params.SetMultiplicativeDepth(depth)
    params.SetScalingModSize(50)
    params.SetFirstModSize(60)
    params.SetBatchSize(batch)
    params.SetScalingTechnique(fhe.FLEXIBLEAUTO)
    if args.toy:
        params.SetSecurityLevel(fhe.HEStd_NotSet)
        params.SetRingDim(1024)
    try:
        if args.devices is not None:
            params.SetDevices(args.devices)
        cc = fhe.GenCryptoContext(params)
    except RingloomError as error:
        raise SystemExit(f"error: {error}") from None
    keys = cc.KeyGen()
    cc.EvalMultKeyGen(keys.secretKey)
    cc.LoadContext(keys.publicKey)
    print(f"ring: {cc.GetRingDimension()}")
    return cc, keys


def largest_error(cc: Any, keys: Any, result: Any, expected: Any) -> float:
    values = cc.Decrypt(keys.secretKey, result).GetRealPackedValue()
    return float(max(abs(found - wanted) for found, wanted in zip(values, expected, strict=True)))
