"""How the node's plugins make themselves known: CSI drivers, device plugins and DRA drivers."""
