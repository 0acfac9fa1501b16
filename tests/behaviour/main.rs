//! Larder's behaviour on real servers. One binary, so that it links once; run it with `scripts/test`.

mod rig;
