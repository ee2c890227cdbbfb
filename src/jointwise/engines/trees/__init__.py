"""Dependency trees and spanning trees, with their marginals."""
