<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model metaid="glycolysis" id="glycolysis">
    <listOfCompartments>
      <compartment sboTerm="SBO:0000410" id="default_compartment" spatialDimensions="3" size="1" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="S1" compartment="default_compartment" initialConcentration="1.187" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="S2" compartment="default_compartment" initialConcentration="0.193" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="S3" compartment="default_compartment" initialConcentration="0.05" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="S4" compartment="default_compartment" initialConcentration="0.115" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="N2" compartment="default_compartment" initialConcentration="0.077" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="A3" compartment="default_compartment" initialConcentration="2.475" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="S4ex" compartment="default_compartment" initialConcentration="0.077" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="J0" value="2.5" constant="true"/>
      <parameter id="k1" value="100" constant="true"/>
      <parameter id="K1" value="0.52" constant="true"/>
      <parameter id="k2" value="6" constant="true"/>
      <parameter id="N" value="1" constant="true"/>
      <parameter id="k3" value="16" constant="true"/>
      <parameter id="A" value="4" constant="true"/>
      <parameter id="k4" value="100" constant="true"/>
      <parameter id="k6" value="12" constant="true"/>
      <parameter id="kappa" value="13" constant="true"/>
      <parameter id="phi" value="0.1" constant="true"/>
      <parameter id="k_ex" value="1.8" constant="true"/>
    </listOfParameters>
    <listOfReactions>
      <reaction id="influx" reversible="false">
        <listOfProducts>
          <speciesReference species="S1" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <ci> J0 </ci>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="phosphorylate" reversible="false">
        <listOfReactants>
          <speciesReference species="S1" stoichiometry="1" constant="true"/>
          <speciesReference species="A3" stoichiometry="2" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="S2" stoichiometry="2" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> k1 </ci>
                <ci> S1 </ci>
                <ci> A3 </ci>
              </apply>
              <apply>
                <plus/>
                <cn type="integer"> 1 </cn>
                <apply>
                  <power/>
                  <apply>
                    <divide/>
                    <ci> A3 </ci>
                    <ci> K1 </ci>
                  </apply>
                  <cn type="integer"> 4 </cn>
                </apply>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="oxidise" reversible="false">
        <listOfReactants>
          <speciesReference species="S2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="S3" stoichiometry="1" constant="true"/>
          <speciesReference species="N2" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k2 </ci>
              <ci> S2 </ci>
              <apply>
                <minus/>
                <ci> N </ci>
                <ci> N2 </ci>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="yield_atp" reversible="false">
        <listOfReactants>
          <speciesReference species="S3" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="S4" stoichiometry="1" constant="true"/>
          <speciesReference species="A3" stoichiometry="2" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k3 </ci>
              <ci> S3 </ci>
              <apply>
                <minus/>
                <ci> A </ci>
                <ci> A3 </ci>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="reduce" reversible="false">
        <listOfReactants>
          <speciesReference species="S4" stoichiometry="1" constant="true"/>
          <speciesReference species="N2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k4 </ci>
              <ci> S4 </ci>
              <ci> N2 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="branch" reversible="false">
        <listOfReactants>
          <speciesReference species="S2" stoichiometry="1" constant="true"/>
          <speciesReference species="N2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k6 </ci>
              <ci> S2 </ci>
              <ci> N2 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="leave" reversible="true">
        <listOfReactants>
          <speciesReference species="S4" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfModifiers>
          <modifierSpeciesReference species="S4ex"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> kappa </ci>
              <apply>
                <minus/>
                <ci> S4 </ci>
                <ci> S4ex </ci>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="arrive" reversible="true">
        <listOfProducts>
          <speciesReference species="S4ex" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="S4"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> phi </ci>
              <ci> kappa </ci>
              <apply>
                <minus/>
                <ci> S4 </ci>
                <ci> S4ex </ci>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="degrade" reversible="false">
        <listOfReactants>
          <speciesReference species="S4ex" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k_ex </ci>
              <ci> S4ex </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
