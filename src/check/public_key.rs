//! The public key in a certificate, and the one that goes with a private key, in a form that can be compared.
//!
//! A signing library loads only the sizes and curves that it signs with. RSA and EC private keys carry their public
//! half, so reading that field works for every size and curve.

use ring::signature::{Ed25519KeyPair, KeyPair};
use x509_parser::{
    asn1_rs::{Any, Class, FromBer, Oid, Tag},
    oid_registry::{
        OID_KEY_TYPE_EC_PUBLIC_KEY, OID_PKCS1_RSAENCRYPTION, OID_PKCS1_RSASSAPSS, OID_SIG_ED25519,
    },
    prelude::SubjectPublicKeyInfo,
};

use super::pem::{Block, Kind};

/// No structure here has a field that matters past this many.
const MAX_FIELDS: usize = 4;

#[derive(PartialEq, Eq)]
pub(super) enum PublicKey {
    /// The modulus.
    Rsa(Vec<u8>),
    /// The point's x coordinate, which its full and compressed forms share.
    Ec(Vec<u8>),
    Ed25519(Vec<u8>),
}

enum Algorithm {
    Rsa,
    Ec,
    Ed25519,
}

impl Algorithm {
    fn of(oid: &Oid<'_>) -> Option<Self> {
        if *oid == OID_PKCS1_RSAENCRYPTION || *oid == OID_PKCS1_RSASSAPSS {
            Some(Self::Rsa)
        } else if *oid == OID_KEY_TYPE_EC_PUBLIC_KEY {
            Some(Self::Ec)
        } else {
            (*oid == OID_SIG_ED25519).then_some(Self::Ed25519)
        }
    }
}

impl PublicKey {
    pub fn of_certificate(info: &SubjectPublicKeyInfo<'_>) -> Option<Self> {
        let bytes = &*info.subject_public_key.data;
        match Algorithm::of(&info.algorithm.algorithm)? {
            Algorithm::Rsa => Self::rsa(fields(bytes)?.first()?),
            Algorithm::Ec => Self::ec(bytes),
            Algorithm::Ed25519 => Some(Self::Ed25519(bytes.to_vec())),
        }
    }

    /// `None` if the key is encrypted, of another algorithm, or an EC key that leaves its public half out.
    pub fn of_private(block: &Block) -> Option<Self> {
        match block.kind {
            Kind::Pkcs1Key => Self::of_pkcs1(&block.der),
            Kind::Sec1Key => Self::of_sec1(&block.der),
            Kind::Pkcs8Key => Self::of_pkcs8(&block.der),
            Kind::Certificate | Kind::OpaqueKey | Kind::Other => None,
        }
    }

    /// RFC 8017, A.1.2: a version, then the modulus.
    fn of_pkcs1(der: &[u8]) -> Option<Self> {
        Self::rsa(fields(der)?.get(1)?)
    }

    /// RFC 5915, 3: the point is a bit string in the optional field `[1]`.
    fn of_sec1(der: &[u8]) -> Option<Self> {
        let field = fields(der)?
            .into_iter()
            .find(|field| field.class() == Class::ContextSpecific && field.tag() == Tag(1))?;
        let (_, point) = Any::from_ber(field.data).ok()?;
        let (_unused_bits, point) = point.data.split_first()?;
        Self::ec(point)
    }

    /// RFC 5958, 2: a version, the algorithm, then the key in that algorithm's own encoding.
    fn of_pkcs8(der: &[u8]) -> Option<Self> {
        let fields = fields(der)?;
        let (_, oid) = Oid::from_ber(fields.get(1)?.data).ok()?;
        let key = fields.get(2)?.data;
        match Algorithm::of(&oid)? {
            Algorithm::Rsa => Self::of_pkcs1(key),
            Algorithm::Ec => Self::of_sec1(key),
            Algorithm::Ed25519 => {
                let (_, seed) = Any::from_ber(key).ok()?;
                let pair = Ed25519KeyPair::from_seed_unchecked(seed.data).ok()?;
                Some(Self::Ed25519(pair.public_key().as_ref().to_vec()))
            }
        }
    }

    fn rsa(modulus: &Any<'_>) -> Option<Self> {
        let digits = modulus.data.iter().skip_while(|byte| **byte == 0);
        (modulus.tag() == Tag::Integer).then(|| Self::Rsa(digits.copied().collect()))
    }

    /// SEC 1, 2.3.3: the first byte says whether y follows x.
    fn ec(point: &[u8]) -> Option<Self> {
        match point.split_first()? {
            (2 | 3, x) => Some(Self::Ec(x.to_vec())),
            (4, both) => Some(Self::Ec(both[..both.len() / 2].to_vec())),
            _ => None,
        }
    }
}

/// The first fields of an ASN.1 sequence.
fn fields(der: &[u8]) -> Option<Vec<Any<'_>>> {
    let (_, sequence) = Any::from_ber(der).ok()?;
    let (mut rest, mut fields) = (sequence.data, Vec::new());
    while !rest.is_empty() && fields.len() < MAX_FIELDS {
        let (after, field) = Any::from_ber(rest).ok()?;
        fields.push(field);
        rest = after;
    }
    Some(fields)
}
